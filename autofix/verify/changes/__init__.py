"""What a person's fix changes besides copies, and whether the runs bear each change out."""
