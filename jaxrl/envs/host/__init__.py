"""The bridge to emulators on the host: envpool's and Gymnasium's."""
