"""Operations that change what is remembered."""
