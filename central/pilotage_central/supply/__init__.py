"""Central's side of the supply of pilots: their credentials, the demand, bundles and logs."""
