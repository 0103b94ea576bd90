"""An address that pickles of the first release name. Nothing else lives here."""
