"""The predictors of the methods that have their own."""
