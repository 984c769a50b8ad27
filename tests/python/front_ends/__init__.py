"""Each front end behind the keywords of the Python API, so that one test can run through them all."""
