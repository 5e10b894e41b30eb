"""Terminal output. Text from users is never interpreted as markup."""
