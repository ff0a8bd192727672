"""Why a fault happens."""
