"""What every layer uses: the records, errors, the encoder, and the calling of users' code."""
