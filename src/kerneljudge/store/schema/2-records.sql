-- A task that was stored without its worst error has that of its failures.
UPDATE tasks SET record = json_set(record, '$.error_ulps', (
    SELECT max(json_extract(value, '$.error_ulps')) FROM json_each(record, '$.failures')
)) WHERE json_type(record, '$.error_ulps') IS NULL;

-- An answer that could not be tested has not failed.
UPDATE observations SET record = json_set(record, '$.status', 'untested')
WHERE json_extract(record, '$.status') = 'failed' AND json_extract(record, '$.note') LIKE 'untested.%';

-- A disturbed timing stays in its episode, and is no observation of speed.
UPDATE observations
SET record = json_set(record, '$.baseline', '', '$.baseline_ms', NULL, '$.candidate_ms', NULL)
WHERE json_extract(record, '$.status') = 'solved' AND json_extract(record, '$.note') LIKE '%disturbed%';
