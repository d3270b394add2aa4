"""What both halves of pFedDSH share."""
