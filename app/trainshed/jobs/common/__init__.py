"""What several jobs need that spans `data`, `nn`, `scoring` and `formats`. Not itself a job."""
