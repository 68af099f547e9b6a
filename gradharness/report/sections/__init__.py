"""What each section of index.html shows, as plain values for its template."""
