"""The float64 truth, error budgets and the verdict on one result."""
