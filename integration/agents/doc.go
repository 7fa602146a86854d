// Package agents tests durable agent loops with the vendors' own SDKs and with
// the Eino framework, against fakes of the providers' wire protocols.
package agents
