package investigate

import (
	"context"
	"fmt"
	"strings"

	"github.com/stepledger/stepledger"
	"github.com/stepledger/stepledger/effects"
	"github.com/stepledger/stepledger/examples/graph/inventory"
)

// The nodes of this file cost money or change the world. Journal and Once make them safe to retry.

// Clients is what the nodes reach outside.
type Clients struct {
	Model   Model
	Jira    effects.Jira
	Project string
	Slack   effects.Slack
	Channel string

	// AfterTicket, if set, can fail open_ticket at its worst moment. It exists to show a retry: leave it out of a copy.
	AfterTicket func(context.Context) error
}

type (
	cveInput struct {
		CVE    inventory.Advisory `json:"cve" ledger:"arg"` // from With; the rest is from the state
		Assets []inventory.Asset  `json:"assets"`
	}
	evidence struct {
		Account string          `json:"account"`
		Risk    Risk            `json:"risk"`
		Ticket  effects.Receipt `json:"ticket"`
	}
	filed struct {
		Ticket effects.Receipt `json:"ticket"`
	}
	posted struct {
		Post effects.Receipt `json:"post"`
	}
	summary struct {
		Summary string `json:"summary"`
	}
)

func enrichCVE(c *Clients) *stepledger.NodeDef[cveInput, found] {
	return stepledger.Node("enrich_cve", func(ctx context.Context, in cveInput) (found, error) {
		cve := in.CVE
		f := Finding{Title: cve.ID + " in " + cve.Package, Severity: cve.CVSS / 2}
		for _, a := range in.Assets {
			if cve.Affects(a) {
				f.add(a)
				if a.Public { // the full score only where the internet can reach it
					f.Severity = cve.CVSS
				}
			}
		}
		prompt := fmt.Sprintf("Say in one sentence what to do about this flaw.\n\n%s: %s. Fixed in %s.", f.Title, cve.Summary, cve.FixedIn)
		var err error
		f.Advice, err = stepledger.Journal(ctx, "advice", prompt, c.Model.Ask)
		return found{[]Finding{f}}, err
	})
}

func openTicket(c *Clients) *stepledger.NodeDef[evidence, filed] {
	return stepledger.Node("open_ticket", func(ctx context.Context, in evidence) (filed, error) {
		// A retry gets the same draft without paying for it, so the ticket's request is the same too.
		draft, err := stepledger.Journal(ctx, "draft", "Write a short ticket for these findings.\n\n"+in.details(), c.Model.Ask)
		if err != nil {
			return filed{}, err
		}
		issue := effects.JiraIssue{Project: c.Project, Summary: in.headline(), Description: draft}
		ticket, err := stepledger.Once(ctx, "ticket", issue, c.Jira.CreateIssue())
		if err == nil && c.AfterTicket != nil {
			err = c.AfterTicket(ctx)
		}
		return filed{ticket}, err
	})
}

func notifySlack(c *Clients) *stepledger.NodeDef[evidence, posted] {
	return stepledger.Node("notify_slack", func(ctx context.Context, in evidence) (posted, error) {
		message := effects.SlackMessage{Channel: c.Channel, Text: in.headline() + ". Ticket: " + in.Ticket.ID}
		post, err := stepledger.Once(ctx, "post", message, c.Slack.Post())
		return posted{post}, err
	})
}

func summarize(c *Clients) *stepledger.NodeDef[evidence, summary] {
	return stepledger.Node("summarize", func(ctx context.Context, in evidence) (summary, error) {
		text, err := stepledger.Journal(ctx, "summary", "Summarize this for a manager.\n\n"+in.details()+"Ticket: "+in.Ticket.ID, c.Model.Ask)
		return summary{text}, err
	})
}

func (e evidence) headline() string {
	return fmt.Sprintf("%s: risk %d/100, findings: %d", e.Account, e.Risk.Score, e.Risk.Findings)
}

func (e evidence) details() string {
	text := e.headline() + "\n"
	for _, f := range e.Risk.Worst {
		where := strings.Join(f.Assets, ", ")
		if more := f.Count - len(f.Assets); more > 0 {
			where += fmt.Sprintf(" and %d more", more)
		}
		text += strings.TrimSpace(fmt.Sprintf("- %.1f %s (%s) %s", f.Severity, f.Title, where, f.Advice)) + "\n"
	}
	return text
}
