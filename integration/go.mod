module github.com/stepledger/stepledger/integration

go 1.26.8

require github.com/stepledger/stepledger v0.0.0

require (
	github.com/andygrunwald/go-jira v1.16.1 // indirect
	github.com/fatih/structs v1.1.0 // indirect
	github.com/golang-jwt/jwt/v4 v4.4.2 // indirect
	github.com/google/go-github/v93 v93.0.0 // indirect
	github.com/google/go-querystring v1.2.0 // indirect
	github.com/gorilla/websocket v1.5.3 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	github.com/slack-go/slack v0.36.0 // indirect
	github.com/trivago/tgo v1.0.7 // indirect
)

replace github.com/stepledger/stepledger => ../
