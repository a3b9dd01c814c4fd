"""The pages that `evalflow view` and `evalflow label` serve on this machine."""
