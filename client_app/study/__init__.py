"""What a site agrees to: studies and other clients, and the page that shows its privacy officer."""
