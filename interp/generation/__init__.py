"""Decoding: sampling, beam search, and the three ways of carrying state from one token to the next."""
