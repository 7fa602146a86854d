// Package chaostest tries to break Stepledger's guarantees, on real worker processes and real servers.
// It has only tests, and exports nothing. docs/chaos.md describes the faults and the checker.
//
//	go test ./chaostest                                 a short plan, on the library and on two baselines
//	go test ./chaostest -seed 7 -runs 20 -faults 100    with more faults, dealt from another seed
package chaostest
