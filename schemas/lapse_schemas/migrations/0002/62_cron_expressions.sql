-- Two kinds of cron expression are refused from now on. Stored ones are rewritten to fire as before.

CREATE FUNCTION lapse.cron_fields(expression text) RETURNS text[] LANGUAGE sql
RETURN array_remove(regexp_split_to_array(expression, '[\s\u00a0\u2000-\u200a\u202f\u3000]+'), '');

-- A step that is longer than its field matches only its first value, as the longest allowed does.
CREATE FUNCTION lapse.with_steps_capped(expression text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    parts text[] := lapse.cron_fields(expression);
    longest integer[] := (ARRAY[60, 60, 24, 31, 12, 8])[1 + (cardinality(parts) = 5)::integer:];
BEGIN
    FOR place IN 1..cardinality(parts) LOOP
        parts[place] := array_to_string(ARRAY(
            SELECT CASE WHEN substring(term FROM '/(\d+)$')::numeric > longest[place]
                        THEN split_part(term, '/', 1) || '/' || longest[place] ELSE term END
            FROM unnest(string_to_array(parts[place], ',')) term), ',');
    END LOOP;
    RETURN CASE WHEN parts = lapse.cron_fields(expression) THEN expression
                ELSE array_to_string(parts, ' ') END;
END $$;

-- Whether Debian's cron, whose reading Lapse took, and Kubernetes combine the day fields differently.
CREATE FUNCTION lapse.has_ambiguous_days(parts text[]) RETURNS boolean LANGUAGE sql
RETURN cardinality(parts) = 5
       AND (parts[3] ~ '^[*?]' OR parts[5] ~ '^[*?]')
           <> (concat(',', parts[3], ',', parts[5], ',') ~ ',[*?](/1)?,');

CREATE FUNCTION lapse.with_cron_rewritten(fields jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    expressions text[] := ARRAY(SELECT lapse.with_steps_capped(expression)
                                FROM jsonb_array_elements_text('[]' || (fields -> 'cron')) expression);
    is_mixed boolean := EXISTS (SELECT FROM unnest(expressions) expression
                                WHERE cardinality(lapse.cron_fields(expression)) > 5);
    dialect jsonb := '{}';
BEGIN
    FOR place IN 1..cardinality(expressions) LOOP
        CONTINUE WHEN fields ? 'dialect'
                      OR NOT lapse.has_ambiguous_days(lapse.cron_fields(expressions[place]));
        IF is_mixed THEN
            expressions[place] := 'DIALECT=unix ' || regexp_replace(expressions[place], '^\ufeff', '');
        ELSE
            dialect := '{"dialect": "unix"}';
        END IF;
    END LOOP;
    RETURN CASE jsonb_typeof(fields -> 'cron')
        WHEN 'array' THEN fields || dialect || jsonb_build_object('cron', expressions)
        WHEN 'string' THEN fields || dialect || jsonb_build_object('cron', expressions[1])
        ELSE fields END;
END $$;

UPDATE lapse.definition
SET fields = lapse.with_cron_rewritten(fields), applied = lapse.with_cron_rewritten(applied)
WHERE kind = 'schedule' AND concat(fields -> 'cron', applied -> 'cron') ~ '/|,\*';

DROP FUNCTION lapse.with_cron_rewritten, lapse.has_ambiguous_days, lapse.with_steps_capped,
              lapse.cron_fields;
