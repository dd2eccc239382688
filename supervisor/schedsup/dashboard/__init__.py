"""The dashboard: a page, and its backend. Importing this or `site` loads no HTTP library."""
