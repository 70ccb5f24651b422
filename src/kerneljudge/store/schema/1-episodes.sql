-- An episode of `solve` as far as it has come. `record` holds a type of episodes.py.
CREATE TABLE episodes (
    run INTEGER NOT NULL REFERENCES runs,
    key TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, key)
);

-- What `scale` found on each rank count, with samples, reasons and flags. See scaling.py.
CREATE TABLE scaling_points (
    run INTEGER NOT NULL REFERENCES runs,
    ranks INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, ranks)
);
