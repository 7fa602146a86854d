package main

import (
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	serveAsChild()
	os.Exit(m.Run())
}
