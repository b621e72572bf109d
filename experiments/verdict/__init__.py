"""Can the verdict be trusted? Its false alarms, what it catches, and an attempt to fool it."""
