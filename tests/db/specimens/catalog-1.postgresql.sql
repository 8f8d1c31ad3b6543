CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.changes (
    id integer NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    author text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    action text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    lab text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    subject text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE public.changes_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.changes_id_seq OWNED BY public.changes.id;
CREATE TABLE public.episodes (
    episode_hash text NOT NULL COLLATE pg_catalog."C",
    operator text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    lab text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    task text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    embodiment text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    robot_name text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    rig_name text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    num_frames integer DEFAULT '-1'::integer NOT NULL,
    task_description text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    scene text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    objects json DEFAULT '[]'::json NOT NULL,
    zarr_processed_path text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    zarr_mp4_path text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    zarr_processing_error text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    is_deleted boolean DEFAULT false NOT NULL,
    is_eval boolean DEFAULT false NOT NULL,
    eval_score double precision DEFAULT '-1'::integer NOT NULL,
    eval_success boolean DEFAULT true NOT NULL,
    license text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    segments json,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL,
    status text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    review text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    source text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    recording text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    parent text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    checksum text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    revision integer DEFAULT 0 NOT NULL,
    duration_s double precision DEFAULT 0 NOT NULL,
    size_bytes bigint DEFAULT 0 NOT NULL,
    left_tracked double precision,
    right_tracked double precision,
    left_in_view double precision,
    right_in_view double precision,
    frozen_share double precision,
    swapped_share double precision,
    dark_share double precision,
    blurred_share double precision,
    idle_share double precision,
    jitter_mm double precision,
    bone_change_mm double precision,
    palm_error_deg double precision,
    teleports integer,
    time_gaps integer,
    wrong_units boolean,
    active_hand text COLLATE pg_catalog."C",
    mobility text COLLATE pg_catalog."C",
    tags json DEFAULT '[]'::json NOT NULL,
    duplicate_of text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    published boolean DEFAULT false NOT NULL,
    content_hash text COLLATE pg_catalog."C",
    about_id bigint DEFAULT 0 NOT NULL,
    annotation_id bigint DEFAULT 0 NOT NULL,
    edited text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    turn bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.facts (
    name text NOT NULL COLLATE pg_catalog."C",
    value text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.jobs (
    episode_hash text NOT NULL COLLATE pg_catalog."C",
    bundle json NOT NULL,
    format text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    state text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    holder text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    error text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    converter integer DEFAULT 0 NOT NULL,
    claims integer DEFAULT 0 NOT NULL,
    faults integer DEFAULT 0 NOT NULL,
    due double precision DEFAULT 0 NOT NULL
);
CREATE TABLE public.likeness (
    key bigint NOT NULL,
    episode_hash text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.offers (
    id integer NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    user_name text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    folder text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    size_bytes bigint DEFAULT 0 NOT NULL
);
CREATE SEQUENCE public.offers_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.offers_id_seq OWNED BY public.offers.id;
CREATE TABLE public.raw_files (
    episode_hash text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.results (
    lab text NOT NULL COLLATE pg_catalog."C",
    sheet text NOT NULL COLLATE pg_catalog."C",
    rollout integer NOT NULL,
    task text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    protocol text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    metric text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    robot text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    method text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    domain text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    scene text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    stopped text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    failure text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    notes text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    planned integer DEFAULT 0 NOT NULL,
    method_rank integer DEFAULT 0 NOT NULL,
    start integer DEFAULT 0 NOT NULL,
    possible integer DEFAULT 0 NOT NULL,
    objects json DEFAULT '[]'::json NOT NULL,
    stages json DEFAULT '{}'::json NOT NULL,
    success boolean
);
CREATE TABLE public.revisions (
    episode_hash text NOT NULL COLLATE pg_catalog."C",
    revision integer NOT NULL,
    zarr_processed_path text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    zarr_mp4_path text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    checksum text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    reason text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    author text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    findings json DEFAULT '[]'::json NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.roles (
    user_name text NOT NULL COLLATE pg_catalog."C",
    lab text NOT NULL COLLATE pg_catalog."C",
    role text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.texts (
    id bigint NOT NULL,
    folded text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.tokens (
    id text NOT NULL COLLATE pg_catalog."C",
    user_name text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    digest text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    label text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    within json,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    revoked_at timestamp with time zone
);
CREATE TABLE public.withdrawals (
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    reason text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE ONLY public.changes ALTER COLUMN id SET DEFAULT nextval('public.changes_id_seq'::regclass);
ALTER TABLE ONLY public.offers ALTER COLUMN id SET DEFAULT nextval('public.offers_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('1');
INSERT INTO public.changes VALUES (1, '2027-01-02 12:11:38.357368+00', 'owner', 'made admin', 'rl2', 'ada');
INSERT INTO public.changes VALUES (2, '2027-01-02 12:11:38.359383+00', 'owner', 'issued token 9ccfeb41', 'rl2', 'ada');
INSERT INTO public.changes VALUES (3, '2027-01-02 12:11:38.371593+00', 'owner', 'added 1 results', 'rl2', 's');
INSERT INTO public.episodes VALUES ('e0000', '', 'rl2', 'fold', 'human_bimanual', '', '', 300, '', 'office', '[]', 's3://elsewhere/e0000.zarr', '', '', false, false, -1, true, '', '[{"start_seconds": 0.0, "end_seconds": 1.5, "label": "lift it"}]', '2027-01-02 12:11:37.490296+00', '2027-01-02 12:11:37.490301+00', 'ready', '', 'registry', '', '', '', 1, 10, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[]', '', false, 'registry:e0a7a6b6873743274112bbaa', 6445083670179367677, 2203610184809622932, '', 1);
INSERT INTO public.episodes VALUES ('e0001', '', 'rl2', 'fold', 'human_bimanual', '', '', 300, '', '', '[]', '', '', '', true, false, -1, true, '', NULL, '2027-01-02 12:11:37.490422+00', '2027-01-02 12:11:38.281519+00', 'ready', '', 'registry', '', '', '', 1, 10, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[]', '', false, 'registry:7f18f57d4f188dd9882969d3', 0, 0, '', 4);
INSERT INTO public.episodes VALUES ('2026-01-03-10-33-28-514000', 'op_ef18aea5350ddc01', 'rl2', 'fold', 'eva_bimanual', '', 'eva', 12, '', 'cocina ñ', '["cup"]', 'episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.zarr', 'episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.mp4', '', false, false, -1, true, '', NULL, '2027-01-02 12:11:37.912543+00', '2027-01-02 12:11:38.201711+00', 'ready', '', 'robot_hdf5', '', '', '59b95c2289c8c70a1aa0dae012585b9036606ab576aee99d64cd6d9de9730814', 1, 0.4, 23049, 1, 1, 0, 1, NULL, NULL, 0.6667, 0, 0, NULL, NULL, NULL, NULL, 0, false, 'right', 'static', '[]', '', false, '141fc62c07807b65c8589b38b6c3218b7f5f5088ef2f24036d9c65cd073a7027', 1472866236679305633, 0, '', 3);
INSERT INTO public.facts VALUES ('id', '2eac7a443bdf9d23');
INSERT INTO public.facts VALUES ('store', 'd5e2315dd2c2f138');
INSERT INTO public.jobs VALUES ('2026-01-03-10-33-28-514000', '{"version": 1, "format": "robot_hdf5", "files": [{"name": "1767436408514.hdf5", "size": 119456, "sha256": "df721bb4e4223353bf486c764eb11e733e46bea1e4d98b1162e1b3d910f715e3", "key": ""}], "part": "", "options": {"embodiment": "eva", "fps": 30.0, "cameras": {"front_1": "observations/images/front_img_1"}, "signals": {"left.obs_joints": {"source": ["observations/joints[0:6]"]}, "left.obs_gripper": {"source": ["observations/joints[6]"]}, "left.cmd_joints": {"source": ["actions/joints[0:6]"]}, "left.cmd_gripper": {"source": ["actions/joints[6]"]}, "left.obs_ee_pose": {"source": ["observations/eepose[0:6]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}, "left.cmd_ee_pose": {"source": ["actions/eepose[0:6]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}, "right.obs_joints": {"source": ["observations/joints[7:13]"]}, "right.obs_gripper": {"source": ["observations/joints[13]"]}, "right.cmd_joints": {"source": ["actions/joints[7:13]"]}, "right.cmd_gripper": {"source": ["actions/joints[13]"]}, "right.obs_ee_pose": {"source": ["observations/eepose[7:13]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}, "right.cmd_ee_pose": {"source": ["actions/eepose[7:13]"], "rotation": "ypr", "tool_rpy_deg": [-90.0, 0.0, -90.0]}}, "zeros_are_missing": true, "intrinsics": {"front_1": {"width": 640, "height": 480, "fx": 266.50860444, "fy": 266.50860444, "cx": 320.0, "cy": 240.0}}, "extrinsics": {"left": [[0.01329544, -0.71757193, 0.69635749, -0.04409191], [-0.99959782, -0.02698416, -0.00872107, -0.23221381], [0.02504862, -0.69596148, -0.7176421, 0.57323278], [0.0, 0.0, 0.0, 1.0]], "right": [[-0.04733948, -0.76631195, 0.64072222, -0.01998031], [-0.9983006, 0.05811952, -0.00424732, 0.32539554], [-0.0339837, -0.63983444, -0.76776103, 0.64809634], [0.0, 0.0, 0.0, 1.0]]}}, "recorded_at": "2026-01-03T10:33:28.514000Z", "embodiment": "", "metadata": {"task": "fold", "task_description": "", "lab": "rl2", "operator": "op_ef18aea5350ddc01", "scene": "cocina \u00f1", "objects": ["cup"], "rig": "eva", "license": "", "recording": "", "is_eval": false, "extra": {}}, "given": ["operator", "lab", "task", "scene", "objects"], "id": "", "attachments": [], "spans": null}', 'robot_hdf5', 'done', '', '', 1, 1, 0, 0);
INSERT INTO public.likeness VALUES (7, '2026-01-03-10-33-28-514000');
INSERT INTO public.offers VALUES (1, '2027-01-02 12:11:38.372348+00', 'ada', '', 1000);
INSERT INTO public.raw_files VALUES ('2026-01-03-10-33-28-514000', 'raw/141fc62c07807b65c8589b38b6c3218b7f5f5088ef2f24036d9c65cd073a7027/df721bb4e4223353bf486c764eb11e733e46bea1e4d98b1162e1b3d910f715e3/0');
INSERT INTO public.raw_files VALUES ('2026-01-03-10-33-28-514000', 'bundles/141fc62c07807b65c8589b38b6c3218b7f5f5088ef2f24036d9c65cd073a7027.json');
INSERT INTO public.results VALUES ('rl2', 's', 1, 'é', 'é', 'success_rate', 'é', 'é', 'é', 'é', '', '', '', 1, 1, 1, 1, '["cup"]', '{"lifted": 1}', true);
INSERT INTO public.revisions VALUES ('2026-01-03-10-33-28-514000', 1, 'episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.zarr', 'episodes/2026-01-03-10-33-28-514000/83dc7e3c18f97667/2026-01-03-10-33-28-514000.mp4', '59b95c2289c8c70a1aa0dae012585b9036606ab576aee99d64cd6d9de9730814', 'converter version 1', '', '[{"severity": "warning", "check": "dark", "message": "67% of the frames are dark", "key": "images.front_1", "frames": [[0, 8]]}]', '2027-01-02 12:11:38.192114+00');
INSERT INTO public.roles VALUES ('ada', 'rl2', 'admin');
INSERT INTO public.texts VALUES (0, '');
INSERT INTO public.texts VALUES (1472866236679305633, 'fold

cocina ñ
	cup	');
INSERT INTO public.texts VALUES (2203610184809622932, 'lift it');
INSERT INTO public.texts VALUES (6445083670179367677, 'fold

office');
INSERT INTO public.tokens VALUES ('9ccfeb41', 'ada', '1fe4414d4f19fc7a0c1138a02ca525053b807978dfa0329d30d49d33e9964df2', 'laptop', NULL, '2027-01-02 12:11:38.359209+00', NULL);
INSERT INTO public.withdrawals VALUES ('episode', 'e0001', 'asked', '2027-01-02 12:11:38.271825+00');
INSERT INTO public.withdrawals VALUES ('operator', 'op_361e6b0aac098c62', 'asked', '2027-01-02 12:11:38.271832+00');
SELECT pg_catalog.setval('public.changes_id_seq', 3, true);
SELECT pg_catalog.setval('public.offers_id_seq', 1, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkey PRIMARY KEY (version_num);
ALTER TABLE ONLY public.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.episodes
    ADD CONSTRAINT episodes_pkey PRIMARY KEY (episode_hash);
ALTER TABLE ONLY public.facts
    ADD CONSTRAINT facts_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (episode_hash);
ALTER TABLE ONLY public.likeness
    ADD CONSTRAINT likeness_pkey PRIMARY KEY (key, episode_hash);
ALTER TABLE ONLY public.offers
    ADD CONSTRAINT offers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.raw_files
    ADD CONSTRAINT raw_files_pkey PRIMARY KEY (episode_hash, key);
ALTER TABLE ONLY public.results
    ADD CONSTRAINT results_pkey PRIMARY KEY (lab, sheet, rollout);
ALTER TABLE ONLY public.revisions
    ADD CONSTRAINT revisions_pkey PRIMARY KEY (episode_hash, revision);
ALTER TABLE ONLY public.roles
    ADD CONSTRAINT roles_pkey PRIMARY KEY (user_name, lab);
ALTER TABLE ONLY public.texts
    ADD CONSTRAINT texts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.withdrawals
    ADD CONSTRAINT withdrawals_pkey PRIMARY KEY (kind, name);
CREATE INDEX by_about_id ON public.episodes USING btree (about_id, lab, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_annotation_id ON public.episodes USING btree (annotation_id, lab, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE UNIQUE INDEX by_content ON public.episodes USING btree (content_hash);
CREATE INDEX by_created_at ON public.episodes USING btree (created_at, license, source, lab, embodiment, num_frames, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_deletion ON public.episodes USING btree (episode_hash) WHERE (is_deleted = true);
CREATE UNIQUE INDEX by_digest ON public.tokens USING btree (digest);
CREATE INDEX by_duration_s ON public.episodes USING btree (duration_s, lab, embodiment, size_bytes, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_embodiment ON public.episodes USING btree (embodiment, lab, rig_name, license, num_frames, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_episode ON public.likeness USING btree (episode_hash);
CREATE INDEX by_fault ON public.episodes USING btree (episode_hash) WHERE (zarr_processing_error <> ''::text);
CREATE INDEX by_key ON public.raw_files USING btree (key);
CREATE INDEX by_lab ON public.episodes USING btree (lab, embodiment, episode_hash, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_left_tracked ON public.episodes USING btree (left_tracked, right_tracked, left_in_view, right_in_view, frozen_share, swapped_share, dark_share, blurred_share, idle_share, jitter_mm, bone_change_mm, palm_error_deg, teleports, time_gaps, wrong_units, active_hand, mobility, duplicate_of, lab, embodiment, task, num_frames, duration_s, scene, operator, about_id, annotation_id, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_num_frames ON public.episodes USING btree (num_frames, left_tracked, right_tracked, lab, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_operator ON public.episodes USING btree (operator, lab, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_recording ON public.episodes USING btree (recording, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_scene ON public.episodes USING btree (scene, lab, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_state ON public.jobs USING btree (state, claims, episode_hash);
CREATE INDEX by_task ON public.episodes USING btree (task, lab, embodiment, num_frames, scene, operator, about_id, annotation_id, episode_hash, status, is_eval, review, is_deleted, published) WHERE (is_deleted = false);
CREATE INDEX by_turn ON public.episodes USING btree (turn);
CREATE INDEX by_user ON public.offers USING btree (user_name, folder);
