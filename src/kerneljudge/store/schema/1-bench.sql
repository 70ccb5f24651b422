-- One quantity of one cell. `cell` is its labels as JSON, and `record` a Result of bench_records.py.
CREATE TABLE bench_results (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs,
    name TEXT NOT NULL,
    cell TEXT NOT NULL,
    quantity TEXT NOT NULL,
    status TEXT NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (run, name, cell, quantity)
);

CREATE TABLE bench_warnings (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs,
    message TEXT NOT NULL
);

-- A baseline is kept cell by cell, so saving a part of a suite leaves the rest in place.
CREATE TABLE bench_baselines (
    baseline TEXT NOT NULL,
    name TEXT NOT NULL,
    cell TEXT NOT NULL,
    quantity TEXT NOT NULL,
    result INTEGER NOT NULL REFERENCES bench_results,
    PRIMARY KEY (baseline, name, cell, quantity)
);
