"""Recording a training by `transformers.Trainer` or TRL. Users import `tracker.TrackerCallback`."""
