"""The Loader: it turns a dataset into a job, reads the job's batches and saves its place."""
