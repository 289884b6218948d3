"""Transcribing many recordings into files, night after night."""
