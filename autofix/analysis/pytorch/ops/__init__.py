"""Operations on tensors, most of them from the measured table."""
