Join-Path $env:USERPROFILE "notes\today.txt"
