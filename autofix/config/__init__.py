"""What the user configures: settings, targets, the baseline, `# noqa` and installed rules."""
