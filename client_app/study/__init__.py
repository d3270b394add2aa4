"""What a site agrees to: the terms of a study, their plain wording, and the record of approvals."""
