"""`evalflow generate`: a model writes cases on a folder of documents."""
