// Package postgres tests the ledger on Postgres as people run it: old and new, behind
// a pooler, with narrow roles, on a standby, out of space, encrypted and restored.
package postgres
