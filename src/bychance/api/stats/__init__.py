"""The statistics of tables and scoring schemes."""
