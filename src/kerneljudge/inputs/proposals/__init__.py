"""What the search would like to try. Each family yields its most telling inputs first."""
