-- One invocation of a command that stores results. JSON columns hold the types of records.py.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    started_at TEXT NOT NULL,
    finished_at TEXT,
    settings TEXT NOT NULL,
    provenance TEXT NOT NULL,
    scope TEXT NOT NULL
);

CREATE TABLE sources (
    digest TEXT PRIMARY KEY,
    source TEXT NOT NULL
);

CREATE TABLE tasks (
    run INTEGER NOT NULL REFERENCES runs,
    name TEXT NOT NULL,
    dtype TEXT NOT NULL,
    sample INTEGER NOT NULL,
    verdict TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, name, dtype, sample)
);

-- Each planned task, less its sources, which are shared by digest.
CREATE TABLE plans (
    run INTEGER NOT NULL REFERENCES runs,
    task TEXT NOT NULL,
    source TEXT REFERENCES sources,
    problem TEXT REFERENCES sources
);

CREATE INDEX plans_by_run ON plans (run);
