CREATE TABLE durable.journal (layout integer PRIMARY KEY, identity uuid NOT NULL DEFAULT gen_random_uuid());
INSERT INTO durable.journal VALUES (1);

-- Names are UTF-8 in bytea, which can hold a NUL and sorts by code point whatever the database's collation.
-- A name can be too long for an index. So a stream is found by a SHA-256, and listed by the start of its name.
CREATE TABLE durable.streams (
    stream bytea PRIMARY KEY, namespace bytea NOT NULL, name bytea NOT NULL, tag bytea NOT NULL
);
CREATE INDEX streams_by_name ON durable.streams (namespace, substr(name, 1, 1000));
CREATE INDEX streams_by_tag ON durable.streams (namespace, tag, substr(name, 1, 1000)) WHERE tag <> '';

CREATE TABLE durable.lines (
    position bigint, stream bytea, id bytea NOT NULL, line bytea NOT NULL, PRIMARY KEY (stream, position)
);

CREATE TABLE durable.leases (
    holder text PRIMARY KEY, lease bytea UNIQUE, name bytea NOT NULL, ttl interval NOT NULL, expires timestamptz NOT NULL
);

-- Makes this transaction wait for the disk and the standby, and lets the client hear if that wait is cancelled.
CREATE OR REPLACE FUNCTION durable.commit_at_host() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('client_min_messages', 'warning', true);
    IF current_setting('synchronous_commit') <> 'remote_apply' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- The lock is a write. A commit that has written nothing waits for nothing.
CREATE OR REPLACE FUNCTION durable.require_line(_stream bytea, _position bigint, _id bytea) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM durable.lines WHERE stream = _stream AND position = _position AND id = coalesce(_id, id) FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'a line has gone' USING ERRCODE = 'DK001', DETAIL = encode(_stream, 'hex');
    END IF;
    RETURN true;
END $$;

-- True if the line is there, false if another has its position, and null if the line that it follows is missing.
CREATE OR REPLACE FUNCTION durable.append(
    _stream bytea, _position bigint, _id bytea, _line bytea, _follows bytea, _tag bytea, _namespace bytea, _name bytea
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF _position > 0 THEN
        PERFORM FROM durable.lines
        WHERE stream = _stream AND position = _position - 1 AND id = coalesce(_follows, id) FOR KEY SHARE;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    INSERT INTO durable.lines VALUES (_position, _stream, _id, _line) ON CONFLICT (stream, position) DO NOTHING;
    IF NOT FOUND THEN
        -- It may be our own, from a request whose answer was lost. The lock makes this commit wait as that one did.
        PERFORM FROM durable.lines WHERE stream = _stream AND position = _position AND id = _id FOR KEY SHARE;
        RETURN FOUND;
    END IF;
    IF _position = 0 THEN
        INSERT INTO durable.streams VALUES (_stream, _namespace, _name, coalesce(_tag, ''))
        ON CONFLICT (stream) DO UPDATE SET tag = excluded.tag;
    ELSIF _tag IS NOT NULL THEN
        UPDATE durable.streams SET tag = _tag WHERE stream = _stream AND tag <> _tag;
    END IF;
    RETURN true;
END $$;

-- An append locks the line that it follows. So a pass waits for any append under way, and the next pass sees its line.
CREATE OR REPLACE FUNCTION durable.delete_stream(_stream bytea) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    LOOP
        DELETE FROM durable.lines WHERE stream = _stream;
        EXIT WHEN NOT FOUND;
        DELETE FROM durable.streams WHERE stream = _stream;
    END LOOP;
END $$;

-- The settings keep a listing on its index, however stale the statistics are.
CREATE OR REPLACE FUNCTION durable.list_names(_namespace bytea, _from bytea, _below bytea, _limit bigint)
RETURNS SETOF durable.streams LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM durable.streams
    WHERE namespace = _namespace AND name >= _from AND name < _below
        AND substr(name, 1, 1000) BETWEEN substr(_from, 1, 1000) AND substr(_below, 1, 1000)
    ORDER BY substr(name, 1, 1000), name LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION durable.list_tags(_namespace bytea, _from bytea, _from_name bytea, _below bytea, _limit bigint)
RETURNS SETOF durable.streams LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM durable.streams
    WHERE namespace = _namespace AND tag <> '' AND tag < _below AND (tag > _from OR name >= _from_name)
        AND (tag, substr(name, 1, 1000)) >= (_from, substr(_from_name, 1, 1000))
    ORDER BY tag, substr(name, 1, 1000), name LIMIT _limit;
END $$;

-- A row that the holder already has is from a request whose answer was lost.
CREATE OR REPLACE FUNCTION durable.take_lease(_holder text, _lease bytea, _name bytea, _ttl interval) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM durable.leases WHERE holder = _holder;
    INSERT INTO durable.leases VALUES (_holder, _lease, _name, _ttl, clock_timestamp() + _ttl) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;
