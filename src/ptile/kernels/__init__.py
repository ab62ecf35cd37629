"""Operations on whole NumPy and torch arrays, for those who want the result rather than the kernel.

They run on `generic` unless given `target=`. Each also has `.check`, `.profile` and `.emit`.
"""
