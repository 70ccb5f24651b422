-- Rows of the observations table that a run produced. `record` holds a type of observations.py.
CREATE TABLE observations (
    run INTEGER NOT NULL REFERENCES runs,
    key TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, key)
);
