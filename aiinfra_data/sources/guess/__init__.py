"""Proposes other descriptions of a source. A guesser decides nothing: each proposal is tried and audited."""
