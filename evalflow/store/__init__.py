"""What evalflow keeps on disk or at a URL: run folders, their journals, and the judge cache."""
