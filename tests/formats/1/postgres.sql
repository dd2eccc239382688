SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA schedsup;
CREATE FUNCTION schedsup.now_ms() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT (extract(epoch FROM clock_timestamp()) * 1000)::BIGINT$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE schedsup.configs (
    digest text NOT NULL COLLATE pg_catalog."C",
    rank bigint NOT NULL
);
ALTER TABLE schedsup.configs ALTER COLUMN rank ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME schedsup.configs_rank_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE schedsup.cursors (
    name text NOT NULL COLLATE pg_catalog."C",
    last_id bigint NOT NULL,
    seq bigint NOT NULL,
    floor_ms bigint NOT NULL,
    absent_ms bigint,
    paused smallint NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE schedsup.edits (
    number bigint NOT NULL,
    names text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE schedsup.format (
    version integer
);
CREATE TABLE schedsup.heirs (
    engine text NOT NULL COLLATE pg_catalog."C",
    heir text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE schedsup.items (
    kind text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL,
    expires_ms bigint
);
CREATE TABLE schedsup.leases (
    name text NOT NULL COLLATE pg_catalog."C",
    lane text NOT NULL COLLATE pg_catalog."C",
    holder text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE schedsup.mail (
    id text NOT NULL COLLATE pg_catalog."C",
    addressee text COLLATE pg_catalog."C",
    body bytea NOT NULL,
    answer bytea,
    sent_ms bigint NOT NULL
);
CREATE TABLE schedsup.meta (
    fence text NOT NULL COLLATE pg_catalog."C",
    next_id bigint NOT NULL,
    swept_id bigint NOT NULL
);
CREATE TABLE schedsup.outputs (
    ticket text NOT NULL COLLATE pg_catalog."C",
    total bigint NOT NULL,
    size bigint NOT NULL,
    body bytea NOT NULL,
    written_ms bigint NOT NULL
);
CREATE TABLE schedsup.records (
    id bigint NOT NULL,
    prev bigint NOT NULL,
    seq bigint NOT NULL,
    schedule text NOT NULL COLLATE pg_catalog."C",
    observed_ms bigint NOT NULL,
    mark smallint NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE schedsup.seats (
    slot integer NOT NULL,
    engine text COLLATE pg_catalog."C",
    epoch bigint NOT NULL,
    fenced boolean NOT NULL,
    batch bigint NOT NULL,
    last_id bigint NOT NULL,
    seen_ms bigint NOT NULL,
    run_lease_ms bigint NOT NULL,
    host text NOT NULL COLLATE pg_catalog."C",
    config text NOT NULL COLLATE pg_catalog."C",
    role text NOT NULL COLLATE pg_catalog."C",
    schedules bigint NOT NULL,
    next_ms bigint
);
INSERT INTO schedsup.cursors VALUES ('asks', 1, 1, 1740819600000, NULL, 0, '\x9fa461736b73a6636f6e666967b3617420323032352d30332d30312030393a3030a3555443a76c69746572616ccf0000019550ef1280cf0000019550ef1280c0c3c2c0010100c2');
INSERT INTO schedsup.cursors VALUES ('thrifty', 2, 1, 1740823200000, NULL, 0, '\x9fa774687269667479a6636f6e666967a740686f75726c79a3555443a46f6e6365cf0000019550ef1280cf0000019551260100c0c3c2c0020101c2');
INSERT INTO schedsup.cursors VALUES ('paused', 3, 1, 1740823200000, NULL, 1, '\x9fa6706175736564a6636f6e666967a740686f75726c79a3555443a46f6e6365cf0000019550ef1280cf0000019551260100c0c2c3c0030100c2');
INSERT INTO schedsup.cursors VALUES ('stored', 0, 0, 1740819600000, NULL, 0, '\x9fa673746f726564a87265736f75726365aa30203131202a202a202aa3555443a76c69746572616ccf0000019550ef1280cf0000019550ef1280c0c3c2c0000000c2');
INSERT INTO schedsup.cursors VALUES ('self:asks:again', 0, 0, 1740819600000, NULL, 0, '\x9faf73656c663a61736b733a616761696ea473656c66b3617420323032352d30332d30312031313a3030a3555443a76c69746572616ccf0000019550ef1280cf0000019550ef1280c0c3c2c0000000c2');
INSERT INTO schedsup.format VALUES (1);
INSERT INTO schedsup.items VALUES ('self', 'self:asks:again', '\x8ba46e616d65af73656c663a61736b733a616761696ea773657373696f6ec0a4686f7374a461736b73a46c616e65a52f61736b73a5646570746801a47768656eb3617420323032352d30332d30312031313a3030a874696d657a6f6e65a3555443a670726f6d707491ac6c6174657220776f7264730aa76772616e74656481a46d6f6465a9726561642d6f6e6c79a863617463685f7570a46f6e6365a8756e74696c5f6d73c0', NULL);
INSERT INTO schedsup.items VALUES ('created in /asks', '0eeea638e12e10d4', '\x', 1740906000000);
INSERT INTO schedsup.items VALUES ('spend', '2', '\x93a82f74687269667479cf0000019551260100cb0000000000000000', 1740909600000);
INSERT INTO schedsup.items VALUES ('outbox', '001740823200000-4a85f9bc-000000000001', '\x89a36b6579d9253030313734303832333230303030302d34613835663962632d303030303030303030303031a375726c91b6687474703a2f2f616c657274732e696e76616c69642fa56576656e74a6706175736564a769735f70696e67c2a67265636f7264dc0019030001a6706175736564a6706175736564cf0000019551260100cf0000019551260100a47469636ba861646d6974746564a66661696c6564a83461383566396263c0c0a465786974010000c0cd7b68cf000001a2d6d7201cc2c0c0c0c0ab776974685f6f7574707574c2a76d6164655f6d73cf0000019551260100a8617474656d70747301a872657472795f6d73cf00000195512604e8', NULL);
INSERT INTO schedsup.items VALUES ('delivery', '3 001740823200000-4a85f9bc-000000000001', '\x85a46b696e64a66e6f74696679a5746f706963a6706175736564a466617465a87265747279696e67a8617474656d70747301a56572726f72ac436f6e6e6563744572726f72', 1743415200000);
INSERT INTO schedsup.items VALUES ('resource', 'stored', '\xde000eaf636f6e747261637456657273696f6ea3312e30aa7363686564756c654964a673746f726564aa73657373696f6e526566a46d61696ea87265766973696f6e00a7656e61626c6564c3a463726f6eaa30203131202a202a202aa874696d657a6f6e65a3555443a670726f6d7074a5776f726473ad6f7665726c6170506f6c696379a4736b6970b06d697373656457616b65506f6c69637981a46d6f6465a4736b6970a86a69747465724d7300b36d617841646d697373696f6e44656c61794d73ce000493e0a9637265617465644174b8323032372d30312d30325431343a33393a31312e3639375aa9757064617465644174b8323032372d30312d30325431343a33393a31312e3639375a', NULL);
INSERT INTO schedsup.meta VALUES ('', 1, 0);
INSERT INTO schedsup.outputs VALUES ('56b545e3-1', 12, 12, '\x666972737420776f7264730a', 1798900751945);
INSERT INTO schedsup.records VALUES (1, 0, 1, 'asks', 1740819600000, 0, '\xdc0019010001a461736b73a461736b73cf0000019550ef1280cf0000019550ef1280a47469636ba861646d6974746564a9636f6d706c65746564a83536623534356533c0c0c00000ccc6c0cd7b5ccf000001a2d6d71e48c3c0c0c0c0');
INSERT INTO schedsup.records VALUES (2, 0, 1, 'thrifty', 1740823200000, -2, '\xdc0019020001a774687269667479a774687269667479cf0000019551260100cf0000019551260100a47469636ba861646d6974746564a66661696c6564a83461383566396263c0c0a465786974030000c0cd7b67cf000001a2d6d7201cc2c0c0c0c0');
INSERT INTO schedsup.records VALUES (3, 0, 1, 'paused', 1740823200000, -2, '\xdc0019030001a6706175736564a6706175736564cf0000019551260100cf0000019551260100a47469636ba861646d6974746564a66661696c6564a83461383566396263c0c0a465786974010000c0cd7b68cf000001a2d6d7201cc2c0c0c0c0');
SELECT pg_catalog.setval('schedsup.configs_rank_seq', 1, false);
ALTER TABLE ONLY schedsup.configs
    ADD CONSTRAINT configs_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY schedsup.cursors
    ADD CONSTRAINT cursors_name_key UNIQUE (name);
ALTER TABLE ONLY schedsup.edits
    ADD CONSTRAINT edits_pkey PRIMARY KEY (number);
ALTER TABLE ONLY schedsup.heirs
    ADD CONSTRAINT heirs_pkey PRIMARY KEY (engine);
ALTER TABLE ONLY schedsup.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (kind, key);
ALTER TABLE ONLY schedsup.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (name);
ALTER TABLE ONLY schedsup.mail
    ADD CONSTRAINT mail_pkey PRIMARY KEY (id);
ALTER TABLE ONLY schedsup.outputs
    ADD CONSTRAINT outputs_pkey PRIMARY KEY (ticket);
ALTER TABLE ONLY schedsup.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY schedsup.seats
    ADD CONSTRAINT seats_engine_key UNIQUE (engine);
ALTER TABLE ONLY schedsup.seats
    ADD CONSTRAINT seats_pkey PRIMARY KEY (slot);
CREATE INDEX absent_cursors ON schedsup.cursors USING btree (absent_ms) WHERE (absent_ms IS NOT NULL);
CREATE INDEX expiring_items ON schedsup.items USING btree (expires_ms) WHERE (expires_ms IS NOT NULL);
CREATE INDEX leases_by_holder ON schedsup.leases USING btree (holder);
CREATE INDEX leases_by_lane ON schedsup.leases USING btree (lane);
CREATE INDEX open_records ON schedsup.records USING btree (id, mark) WHERE (mark > 0);
