"""Write one pass over a pipeline to files, so that a job that is run again carries on."""
