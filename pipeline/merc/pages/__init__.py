"""The HTML, CSS and JavaScript that the timeline and the report share."""
