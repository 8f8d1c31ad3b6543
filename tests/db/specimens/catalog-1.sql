BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE changes (
	id INTEGER NOT NULL,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	author TEXT DEFAULT '' NOT NULL,
	action TEXT DEFAULT '' NOT NULL,
	lab TEXT DEFAULT '' NOT NULL,
	subject TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE episodes (
	episode_hash TEXT NOT NULL,
	operator TEXT DEFAULT '' NOT NULL,
	lab TEXT DEFAULT '' NOT NULL,
	task TEXT DEFAULT '' NOT NULL,
	embodiment TEXT DEFAULT '' NOT NULL,
	robot_name TEXT DEFAULT '' NOT NULL,
	rig_name TEXT DEFAULT '' NOT NULL,
	num_frames INTEGER DEFAULT (-1) NOT NULL,
	task_description TEXT DEFAULT '' NOT NULL,
	scene TEXT DEFAULT '' NOT NULL,
	objects JSON DEFAULT '[]' NOT NULL,
	zarr_processed_path TEXT DEFAULT '' NOT NULL,
	zarr_mp4_path TEXT DEFAULT '' NOT NULL,
	zarr_processing_error TEXT DEFAULT '' NOT NULL,
	is_deleted BOOLEAN DEFAULT false NOT NULL,
	is_eval BOOLEAN DEFAULT false NOT NULL,
	eval_score DOUBLE DEFAULT (-1) NOT NULL,
	eval_success BOOLEAN DEFAULT true NOT NULL,
	license TEXT DEFAULT '' NOT NULL,
	segments JSON,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	updated_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	status TEXT DEFAULT '' NOT NULL,
	review TEXT DEFAULT '' NOT NULL,
	source TEXT DEFAULT '' NOT NULL,
	recording TEXT DEFAULT '' NOT NULL,
	parent TEXT DEFAULT '' NOT NULL,
	checksum TEXT DEFAULT '' NOT NULL,
	revision INTEGER DEFAULT 0 NOT NULL,
	duration_s DOUBLE DEFAULT 0 NOT NULL,
	size_bytes BIGINT DEFAULT 0 NOT NULL,
	left_tracked DOUBLE,
	right_tracked DOUBLE,
	left_in_view DOUBLE,
	right_in_view DOUBLE,
	frozen_share DOUBLE,
	swapped_share DOUBLE,
	dark_share DOUBLE,
	blurred_share DOUBLE,
	idle_share DOUBLE,
	jitter_mm DOUBLE,
	bone_change_mm DOUBLE,
	palm_error_deg DOUBLE,
	teleports INTEGER,
	time_gaps INTEGER,
	wrong_units BOOLEAN,
	active_hand TEXT,
	mobility TEXT,
	tags JSON DEFAULT '[]' NOT NULL,
	duplicate_of TEXT DEFAULT '' NOT NULL,
	published BOOLEAN DEFAULT false NOT NULL,
	content_hash TEXT,
	about_id BIGINT DEFAULT 0 NOT NULL,
	annotation_id BIGINT DEFAULT 0 NOT NULL,
	edited TEXT DEFAULT '' NOT NULL,
	turn BIGINT DEFAULT '0' NOT NULL,
	PRIMARY KEY (episode_hash)
);
INSERT INTO "episodes" VALUES('e0000','','rl2','fold','human_bimanual','','',300,'','','[]','s3://elsewhere/e0000.zarr','','',0,0,-1.0,1,'',NULL,'2027-01-02 06:41:38.062814','2027-01-02 06:41:38.062909','ready','','registry','','','',1,10.0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[]','',0,'registry:b473bdae671a0f6022e12169',3368817956354262582,0,'',0);
CREATE TABLE facts (
	name TEXT NOT NULL,
	value TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "facts" VALUES('id','50288ad649bee631');
CREATE TABLE jobs (
	episode_hash TEXT NOT NULL,
	bundle JSON NOT NULL,
	format TEXT DEFAULT '' NOT NULL,
	state TEXT DEFAULT '' NOT NULL,
	holder TEXT DEFAULT '' NOT NULL,
	error TEXT DEFAULT '' NOT NULL,
	converter INTEGER DEFAULT 0 NOT NULL,
	claims INTEGER DEFAULT 0 NOT NULL,
	faults INTEGER DEFAULT 0 NOT NULL,
	due DOUBLE DEFAULT 0 NOT NULL,
	PRIMARY KEY (episode_hash)
);
CREATE TABLE likeness (
	"key" BIGINT NOT NULL,
	episode_hash TEXT NOT NULL,
	PRIMARY KEY ("key", episode_hash)
);
CREATE TABLE offers (
	id INTEGER NOT NULL,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	user_name TEXT DEFAULT '' NOT NULL,
	folder TEXT DEFAULT '' NOT NULL,
	size_bytes BIGINT DEFAULT 0 NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE raw_files (
	episode_hash TEXT NOT NULL,
	"key" TEXT NOT NULL,
	PRIMARY KEY (episode_hash, "key")
);
CREATE TABLE results (
	lab TEXT NOT NULL,
	sheet TEXT NOT NULL,
	rollout INTEGER NOT NULL,
	task TEXT DEFAULT '' NOT NULL,
	protocol TEXT DEFAULT '' NOT NULL,
	metric TEXT DEFAULT '' NOT NULL,
	robot TEXT DEFAULT '' NOT NULL,
	method TEXT DEFAULT '' NOT NULL,
	domain TEXT DEFAULT '' NOT NULL,
	scene TEXT DEFAULT '' NOT NULL,
	stopped TEXT DEFAULT '' NOT NULL,
	failure TEXT DEFAULT '' NOT NULL,
	notes TEXT DEFAULT '' NOT NULL,
	planned INTEGER DEFAULT 0 NOT NULL,
	method_rank INTEGER DEFAULT 0 NOT NULL,
	start INTEGER DEFAULT 0 NOT NULL,
	possible INTEGER DEFAULT 0 NOT NULL,
	objects JSON DEFAULT '[]' NOT NULL,
	stages JSON DEFAULT '{}' NOT NULL,
	success BOOLEAN,
	PRIMARY KEY (lab, sheet, rollout)
);
CREATE TABLE revisions (
	episode_hash TEXT NOT NULL,
	revision INTEGER NOT NULL,
	zarr_processed_path TEXT DEFAULT '' NOT NULL,
	zarr_mp4_path TEXT DEFAULT '' NOT NULL,
	checksum TEXT DEFAULT '' NOT NULL,
	reason TEXT DEFAULT '' NOT NULL,
	author TEXT DEFAULT '' NOT NULL,
	findings JSON DEFAULT '[]' NOT NULL,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	PRIMARY KEY (episode_hash, revision)
);
CREATE TABLE roles (
	user_name TEXT NOT NULL,
	lab TEXT NOT NULL,
	role TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (user_name, lab)
);
CREATE TABLE texts (
	id INTEGER NOT NULL,
	folded TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "texts" VALUES(0,'');
INSERT INTO "texts" VALUES(3368817956354262582,'fold

');
CREATE TABLE tokens (
	id TEXT NOT NULL,
	user_name TEXT DEFAULT '' NOT NULL,
	digest TEXT DEFAULT '' NOT NULL,
	label TEXT DEFAULT '' NOT NULL,
	within JSON,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	revoked_at DATETIME,
	PRIMARY KEY (id)
);
CREATE TABLE withdrawals (
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	reason TEXT DEFAULT '' NOT NULL,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	PRIMARY KEY (kind, name)
);
CREATE INDEX by_fault ON episodes (episode_hash) WHERE zarr_processing_error != '';
CREATE UNIQUE INDEX by_content ON episodes (content_hash);
CREATE INDEX by_created_at ON episodes (created_at, license, source, lab, embodiment, num_frames, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_annotation_id ON episodes (annotation_id, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_task ON episodes (task, lab, embodiment, num_frames, scene, operator, about_id, annotation_id, episode_hash, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_lab ON episodes (lab, embodiment, episode_hash, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_duration_s ON episodes (duration_s, lab, embodiment, size_bytes, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_operator ON episodes (operator, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_turn ON episodes (turn);
CREATE INDEX by_embodiment ON episodes (embodiment, lab, rig_name, license, num_frames, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_left_tracked ON episodes (left_tracked, right_tracked, left_in_view, right_in_view, frozen_share, swapped_share, dark_share, blurred_share, idle_share, jitter_mm, bone_change_mm, palm_error_deg, teleports, time_gaps, wrong_units, active_hand, mobility, duplicate_of, lab, embodiment, task, num_frames, duration_s, scene, operator, about_id, annotation_id, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_scene ON episodes (scene, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_deletion ON episodes (episode_hash) WHERE is_deleted = 1;
CREATE INDEX by_recording ON episodes (recording, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_about_id ON episodes (about_id, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_state ON jobs (state, claims, episode_hash);
CREATE INDEX by_key ON raw_files ("key");
CREATE INDEX by_episode ON likeness (episode_hash);
CREATE UNIQUE INDEX by_digest ON tokens (digest);
CREATE INDEX by_user ON offers (user_name, folder);
COMMIT;
