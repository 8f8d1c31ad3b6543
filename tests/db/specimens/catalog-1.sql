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
INSERT INTO "changes" VALUES(1,'2027-01-02 12:11:38.357368','owner','made admin','rl2','ada');
INSERT INTO "changes" VALUES(2,'2027-01-02 12:11:38.359383','owner','issued token 9ccfeb41','rl2','ada');
INSERT INTO "changes" VALUES(3,'2027-01-02 12:11:38.371593','owner','added 1 results','rl2','s');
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
INSERT INTO "episodes" VALUES('e0000','','rl2','fold','human_bimanual','','',300,'','office','[]','s3://elsewhere/e0000.zarr','','',0,0,-1.0,1,'','[{"start_seconds": 0.0, "end_seconds": 1.5, "label": "lift it"}]','2027-01-02 12:11:37.490296','2027-01-02 12:11:37.490301','ready','','registry','','','',1,10.0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[]','',0,'registry:e0a7a6b6873743274112bbaa',6445083670179367677,2203610184809622932,'',1);
INSERT INTO "episodes" VALUES('e0001','','rl2','fold','human_bimanual','','',300,'','','[]','','','',1,0,-1.0,1,'',NULL,'2027-01-02 12:11:37.490422','2027-01-02 12:11:38.281519','ready','','registry','','','',1,10.0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[]','',0,'registry:7f18f57d4f188dd9882969d3',0,0,'',4);
INSERT INTO "episodes" VALUES('2026-01-03-10-33-28-514000','op_ef18aea5350ddc01','rl2','fold','eva_bimanual','','eva',12,'','cocina ñ','["cup"]','episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.zarr','episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.mp4','',0,0,-1.0,1,'',NULL,'2027-01-02 12:11:37.912543','2027-01-02 12:11:38.201711','ready','','robot_hdf5','','','59b95c2289c8c70a1aa0dae012585b9036606ab576aee99d64cd6d9de9730814',1,0.4,23049,1.0,1.0,0.0,1.0,NULL,NULL,0.6667,0.0,0.0,NULL,NULL,NULL,NULL,0,0,'right','static','[]','',0,'141fc62c07807b65c8589b38b6c3218b7f5f5088ef2f24036d9c65cd073a7027',1472866236679305633,0,'',3);
CREATE TABLE facts (
	name TEXT NOT NULL,
	value TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "facts" VALUES('id','2eac7a443bdf9d23');
INSERT INTO "facts" VALUES('store','d5e2315dd2c2f138');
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
INSERT INTO "jobs" VALUES('2026-01-03-10-33-28-514000','{"version": 1, "format": "robot_hdf5", "files": [{"name": "1767436408514.hdf5", "size": 119456, "sha256": "df721bb4e4223353bf486c764eb11e733e46bea1e4d98b1162e1b3d910f715e3", "key": ""}], "part": "", "options": {"embodiment": "eva", "fps": 30.0, "cameras": {"front_1": "observations/images/front_img_1"}, "signals": {"left.obs_joints": {"source": ["observations/joints[0:6]"]}, "left.obs_gripper": {"source": ["observations/joints[6]"]}, "left.cmd_joints": {"source": ["actions/joints[0:6]"]}, "left.cmd_gripper": {"source": ["actions/joints[6]"]}, "left.obs_ee_pose": {"source": ["observations/eepose[0:6]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}, "left.cmd_ee_pose": {"source": ["actions/eepose[0:6]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}, "right.obs_joints": {"source": ["observations/joints[7:13]"]}, "right.obs_gripper": {"source": ["observations/joints[13]"]}, "right.cmd_joints": {"source": ["actions/joints[7:13]"]}, "right.cmd_gripper": {"source": ["actions/joints[13]"]}, "right.obs_ee_pose": {"source": ["observations/eepose[7:13]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}, "right.cmd_ee_pose": {"source": ["actions/eepose[7:13]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}}, "zeros_are_missing": true, "intrinsics": {"front_1": {"width": 640, "height": 480, "fx": 266.50860444, "fy": 266.50860444, "cx": 320.0, "cy": 240.0}}, "extrinsics": {"left": [[0.01329544, -0.71757193, 0.69635749, -0.04409191], [-0.99959782, -0.02698416, -0.00872107, -0.23221381], [0.02504862, -0.69596148, -0.7176421, 0.57323278], [0.0, 0.0, 0.0, 1.0]], "right": [[-0.04733948, -0.76631195, 0.64072222, -0.01998031], [-0.9983006, 0.05811952, -0.00424732, 0.32539554], [-0.0339837, -0.63983444, -0.76776103, 0.64809634], [0.0, 0.0, 0.0, 1.0]]}}, "recorded_at": "2026-01-03T10:33:28.514000Z", "embodiment": "", "metadata": {"task": "fold", "task_description": "", "lab": "rl2", "operator": "op_ef18aea5350ddc01", "scene": "cocina \u00f1", "objects": ["cup"], "rig": "eva", "license": "", "recording": "", "is_eval": false, "extra": {}}, "given": ["operator", "lab", "task", "scene", "objects"], "id": "", "attachments": [], "spans": null}','robot_hdf5','done','','',1,1,0,0.0);
CREATE TABLE likeness (
	"key" BIGINT NOT NULL,
	episode_hash TEXT NOT NULL,
	PRIMARY KEY ("key", episode_hash)
);
INSERT INTO "likeness" VALUES(7,'2026-01-03-10-33-28-514000');
CREATE TABLE offers (
	id INTEGER NOT NULL,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	user_name TEXT DEFAULT '' NOT NULL,
	folder TEXT DEFAULT '' NOT NULL,
	size_bytes BIGINT DEFAULT 0 NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "offers" VALUES(1,'2027-01-02 12:11:38.372348','ada','',1000);
CREATE TABLE raw_files (
	episode_hash TEXT NOT NULL,
	"key" TEXT NOT NULL,
	PRIMARY KEY (episode_hash, "key")
);
INSERT INTO "raw_files" VALUES('2026-01-03-10-33-28-514000','raw/141fc62c07807b65c8589b38b6c3218b7f5f5088ef2f24036d9c65cd073a7027/df721bb4e4223353bf486c764eb11e733e46bea1e4d98b1162e1b3d910f715e3/0');
INSERT INTO "raw_files" VALUES('2026-01-03-10-33-28-514000','bundles/141fc62c07807b65c8589b38b6c3218b7f5f5088ef2f24036d9c65cd073a7027.json');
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
INSERT INTO "results" VALUES('rl2','s',1,'é','é','success_rate','é','é','é','é','','','',1,1,1,1,'["cup"]','{"lifted": 1}',1);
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
INSERT INTO "revisions" VALUES('2026-01-03-10-33-28-514000',1,'episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.zarr','episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.mp4','59b95c2289c8c70a1aa0dae012585b9036606ab576aee99d64cd6d9de9730814','converter version 1','','[{"severity": "warning", "check": "dark", "message": "67% of the frames are dark", "key": "images.front_1", "frames": [[0, 8]]}]','2027-01-02 12:11:38.192114');
CREATE TABLE roles (
	user_name TEXT NOT NULL,
	lab TEXT NOT NULL,
	role TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (user_name, lab)
);
INSERT INTO "roles" VALUES('ada','rl2','admin');
CREATE TABLE texts (
	id INTEGER NOT NULL,
	folded TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "texts" VALUES(0,'');
INSERT INTO "texts" VALUES(1472866236679305633,'fold

cocina ñ
	cup	');
INSERT INTO "texts" VALUES(2203610184809622932,'lift it');
INSERT INTO "texts" VALUES(6445083670179367677,'fold

office');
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
INSERT INTO "tokens" VALUES('9ccfeb41','ada','1fe4414d4f19fc7a0c1138a02ca525053b807978dfa0329d30d49d33e9964df2','laptop',NULL,'2027-01-02 12:11:38.359209',NULL);
CREATE TABLE withdrawals (
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	reason TEXT DEFAULT '' NOT NULL,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	PRIMARY KEY (kind, name)
);
INSERT INTO "withdrawals" VALUES('episode','e0001','asked','2027-01-02 12:11:38.271825');
INSERT INTO "withdrawals" VALUES('operator','op_361e6b0aac098c62','asked','2027-01-02 12:11:38.271832');
CREATE INDEX by_turn ON episodes (turn);
CREATE INDEX by_annotation_id ON episodes (annotation_id, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_operator ON episodes (operator, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_created_at ON episodes (created_at, license, source, lab, embodiment, num_frames, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_fault ON episodes (episode_hash) WHERE zarr_processing_error != '';
CREATE INDEX by_task ON episodes (task, lab, embodiment, num_frames, scene, operator, about_id, annotation_id, episode_hash, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_recording ON episodes (recording, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE UNIQUE INDEX by_content ON episodes (content_hash);
CREATE INDEX by_about_id ON episodes (about_id, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_deletion ON episodes (episode_hash) WHERE is_deleted = 1;
CREATE INDEX by_lab ON episodes (lab, embodiment, episode_hash, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_duration_s ON episodes (duration_s, lab, embodiment, size_bytes, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_embodiment ON episodes (embodiment, lab, rig_name, license, num_frames, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_left_tracked ON episodes (left_tracked, right_tracked, left_in_view, right_in_view, frozen_share, swapped_share, dark_share, blurred_share, idle_share, jitter_mm, bone_change_mm, palm_error_deg, teleports, time_gaps, wrong_units, active_hand, mobility, duplicate_of, lab, embodiment, task, num_frames, duration_s, scene, operator, about_id, annotation_id, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_scene ON episodes (scene, lab, status, is_eval, review, is_deleted, published) WHERE is_deleted = 0;
CREATE INDEX by_state ON jobs (state, claims, episode_hash);
CREATE INDEX by_key ON raw_files ("key");
CREATE INDEX by_episode ON likeness (episode_hash);
CREATE UNIQUE INDEX by_digest ON tokens (digest);
CREATE INDEX by_user ON offers (user_name, folder);
COMMIT;
