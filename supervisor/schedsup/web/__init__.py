"""HTTP that the API, its client and the dashboard share. Importing this loads no HTTP library."""
