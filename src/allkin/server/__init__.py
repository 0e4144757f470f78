"""The web server: BioMart's and SeqHound's protocols, a JSON API and the portal."""
