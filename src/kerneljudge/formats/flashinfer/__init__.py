"""FlashInfer-Bench and SOL-ExecBench, which are two dialects of one format."""
