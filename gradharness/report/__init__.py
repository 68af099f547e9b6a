"""What a run leaves for people: tables, the HTML page, repros and the terminal summary."""
