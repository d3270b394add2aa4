"""`sarto compare`: methods × scenarios × tuned settings × seeds, ending in one table."""
